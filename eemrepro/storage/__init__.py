"""The result directory: its files, its manifest, its journal, and the migration of old formats."""
