from dehaze_sdk.cli import main

raise SystemExit(main())
