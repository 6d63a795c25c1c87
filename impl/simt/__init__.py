"""The `simt` path of `mm` and `bmm`: small products in any layout, in one launch."""
