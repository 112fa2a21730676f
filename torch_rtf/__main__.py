from torch_rtf.cli.main import main

if __name__ == "__main__":
    main()
