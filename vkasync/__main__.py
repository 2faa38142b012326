from vkasync.cli.main import main

raise SystemExit(main())
