from surrogate_core.cli import main

main()
