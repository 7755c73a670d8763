"""The guardian: a detached process that stops the build and restores if this process dies."""
