// count WORD: counts the lines of stdin that are WORD, and exits with 3 if there are none.
package main

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
)

func main() {
	if len(os.Args) != 2 {
		os.Exit(2)
	}
	word, count := os.Args[1], 0
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if lines.Text() == word {
			count++
		}
	}
	fmt.Printf("job %s: %d %s\n", cmp.Or(os.Getenv("GPUWASM_INDEX"), "0"), count, word)
	if count == 0 {
		os.Exit(3)
	}
}
