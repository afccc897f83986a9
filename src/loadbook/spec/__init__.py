"""Specs: their models, readers and checks. Imports no Arrow and no database driver."""
