from trfkit._cli import main

main()
