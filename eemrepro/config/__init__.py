"""Settings, their protocols, and the parsing of options."""
