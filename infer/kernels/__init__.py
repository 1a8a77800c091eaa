"""Our own fused CPU kernels: their C source, its build and loader, and the pass that forms their nodes."""
