"""The FNO and the ResNet."""
