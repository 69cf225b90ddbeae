from habitat_bridge.node import main

raise SystemExit(main())
