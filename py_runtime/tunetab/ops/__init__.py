"""Operations on traced tensors: a shape check, a kernel and a gradient rule each."""
