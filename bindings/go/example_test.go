package sconce_test

import (
	"context"
	"fmt"
	"log"

	"sconce"
)

func Example() {
	model, err := sconce.Load(tinyModel, sconce.Device("cpu"))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = model.Close() }()

	question := []sconce.Message{{Role: "user", Content: "Is the sky blue?"}}
	reply := model.Chat(context.Background(), question, sconce.Temperature(0.7), sconce.Grammar(`root ::= "Yes."`))
	for token, err := range reply.Tokens() {
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Print(token.Text)
	}
	fmt.Println("", reply.Finish)
	// Output: Yes. stop
}
