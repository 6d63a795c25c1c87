"""The memory of a case: where its operands lie, and the poison around them."""
