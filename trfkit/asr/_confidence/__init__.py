"""Word confidence: sausages from lists and lattices, and a CRF over them."""
