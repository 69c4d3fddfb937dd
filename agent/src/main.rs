fn main() -> std::process::ExitCode {
    brokerguard::cli::main()
}
