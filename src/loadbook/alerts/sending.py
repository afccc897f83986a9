"""Try once to send a message, for no longer than its connection's `request_timeout`."""

import threading
from collections.abc import Collection

from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.model.alert import Delivery, Message
from loadbook.model.cancel import Cancel
from loadbook.spec.alerts import Alert, AlertConnection, HookConnection, SmtpConnection
from loadbook.spec.values import format_duration


def send(
    message: Message,
    rule: Alert,
    carrier: AlertConnection,
    access: Access,
    served: Collection[str] = (),
) -> Delivery:
    """Never raises. In a thread, since a name server or a trickling reply outlasts any socket's
    timeout."""
    give_up, outcome = Cancel(), list[Delivery]()

    def work() -> None:
        try:
            if isinstance(carrier, SmtpConnection):
                outcome.append(send_mail(message, rule, carrier, access, served, give_up))
            elif isinstance(carrier, HookConnection):
                outcome.append(send_to_hook(message, carrier, access))
        except LoadbookError as error:
            outcome.append(Delivery(str(error), carrier_down=True))
        except Exception as error:  # its text might quote a part of the URL
            outcome.append(Delivery(f"Sending failed with {type(error).__name__}. Check {where}."))

    # Here, so that only the one in use is imported, and not on the server's time.
    if isinstance(carrier, SmtpConnection):
        from loadbook.alerts.mail import send_mail
    else:
        from loadbook.alerts.hooks import send_to_hook

    where = f"the connection {access.name!r}"
    thread = threading.Thread(target=work, name="loadbook alert", daemon=True)
    thread.start()
    try:
        thread.join(carrier.request_timeout.total_seconds())
        in_time = list(outcome)
    finally:
        give_up.fire("Out of time.")
    if not in_time:
        limit = format_duration(carrier.request_timeout)
        error = f"The server of {where} gave no answer within its `request_timeout` ({limit})."
        return Delivery(error, carrier_down=True)
    return in_time[0]
