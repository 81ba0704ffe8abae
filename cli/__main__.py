from hushmatch.cli.main import main

main()
