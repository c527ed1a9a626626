module gates

go 1.16
