from steadygrad.cli.main import main

main()
