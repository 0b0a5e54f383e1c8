"""Chooses the launches and library calls for each instruction. Nothing here touches a device."""
