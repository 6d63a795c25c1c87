"""Timings of the configs of `wgmma`, and the fit of its estimate to them."""
