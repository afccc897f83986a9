"""From files and rows to drafts of the models, with the line of every field."""
