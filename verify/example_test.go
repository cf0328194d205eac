package verify_test

import (
	"context"
	"fmt"
	"log"

	"github.com/pgahead/pgahead/verify"
)

func ExampleRun() {
	result, err := verify.Run(context.Background(), verify.Options{DataDir: "/var/lib/postgresql/18/main"})
	if err != nil {
		log.Fatal(err)
	}
	for _, problem := range result.Problems {
		fmt.Println(problem)
	}
	fmt.Println(result.Pages, "pages checked")
}
