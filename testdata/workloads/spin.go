// main.main > main.outer > main.(*counter).spin, until it is stopped.
package main

type counter struct{ value uint64 }

//go:noinline
func (c *counter) spin() {
	for i := 0; i < 1000000; i++ {
		c.value = c.value*3 + 1
	}
}

//go:noinline
func outer(c *counter) {
	c.spin()
	c.value++
}

func main() {
	for c := new(counter); ; {
		outer(c)
	}
}
