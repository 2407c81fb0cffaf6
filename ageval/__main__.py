from ageval.cli import main

main()
