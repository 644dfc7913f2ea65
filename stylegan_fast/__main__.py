from stylegan_fast.cli import main

main()
