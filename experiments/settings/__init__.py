"""The settings of each command, and how flags and TOML files become them."""
