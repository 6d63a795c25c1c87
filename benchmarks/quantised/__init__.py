"""MoE, LoRA and quantised kernels in plain torch: reported faults, model-written faults, and right ways to round."""
