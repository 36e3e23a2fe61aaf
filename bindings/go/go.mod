module sconce

go 1.23
