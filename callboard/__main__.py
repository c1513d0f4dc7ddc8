from callboard.hosts.cli import main

main()
