"""The pages of files and of SSH keys."""
