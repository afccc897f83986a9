"""What comes before a run: start a project, propose loads, check them and publish them."""
