"""From a user's annotation files to a manifest."""
