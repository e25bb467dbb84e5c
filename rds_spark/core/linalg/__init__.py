"""Linear algebra on blocks of rows. A block is a dense array or, where the input is sparse, CSR."""
