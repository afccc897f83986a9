"""The tables as revision 0001 makes them. A later change is a new revision, not an edit here."""
