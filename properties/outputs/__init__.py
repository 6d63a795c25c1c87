"""What is judged of a call, and the products that the oracle is given for it."""
