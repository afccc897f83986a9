"""Tell when a change log passes a rule's limits: once, until it is back within them."""

from collections.abc import Mapping

from loadbook.alerts.wording import Author
from loadbook.model.alert import NO_RUN, Mark, Message

_LOG = "log"

Worries = Mapping[str, str]  # about one log: by kind, a sentence


class LogAuthor(Author):
    def of_logs(
        self, logs: Mapping[str, Worries], marks: set[Mark]
    ) -> tuple[list[Message], set[Mark]]:
        """`logs` are those that the rule watches, by connection. Also gives its marks anew."""
        told = {mark for mark in marks if mark.kind == _LOG}
        now = {Mark(NO_RUN, name, _LOG, kind) for name, its in logs.items() for kind in its}
        commands = {"For details": self._command("status")}
        messages = []
        for name, worries in logs.items():
            about = {"connection": name}
            if any(mark.job == name for mark in now - told):
                title = f"change log of {name}: {', '.join(worries)}"
                lines = list(worries.values())
                messages.append(self._message(title, "late", lines, (), commands, about))
            elif not worries and any(mark.job == name for mark in told):
                lines = [f"The change log of {name} is within this rule's limits again."]
                title = f"change log of {name}: recovered"
                if "recovered" in self.rule.outcomes:
                    messages.append(self._message(title, "recovered", lines, (), {}, about))
        return messages, (marks - told) | now
