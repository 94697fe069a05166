"""Drawing of the viewer's panels and overlays."""
