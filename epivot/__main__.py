from epivot.cli import main

raise SystemExit(main())
