package gpu

// Points is a pair's score, for the brute-force search to add up.
func (inv Inventory) Points(a, b GPU) int { return inv.points(a, b) }
