from privtune.cli.app import main

main()
