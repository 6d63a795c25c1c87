// Under SPLIT, the tensor cores take an fp32 operand as the exact sum of three bf16 pieces. It is first multiplied
// by LIFT, which makes a normal number of every piece, even of a subnormal.
constexpr int PIECES = SPLIT ? 3 : 1;
constexpr float LIFT = 1 << 23;
