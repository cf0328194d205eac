package checksum

// Kernel names the code that Page runs on this CPU: "avx2", "neon" or "go".
func Kernel() string { return "go" }

func fold(p *[PageSize]byte) uint32 { return foldGo(p) }
