"""The methods, each written once for both devices. `commands/` names their functions."""
