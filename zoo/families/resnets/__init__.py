"""ResNets and ResNeXts."""
