"""What a user keeps in their repository: settings in pyproject.toml, and saved cases."""
