from vkasync._cli import main

raise SystemExit(main())
