from logicnet.cli.main import main

main()
