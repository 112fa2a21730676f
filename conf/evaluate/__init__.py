"""A root of its own: Hydra would take another command's ``noise=`` for the group here."""
