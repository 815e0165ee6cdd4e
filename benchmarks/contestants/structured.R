# The peers of benchmarks/structured.py. Arguments: a folder of tables, the peer's call, a limit.
# It prints one line of JSON. Compiling is timed apart, and kept between runs.
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name, ...) read.csv(file.path(arguments[1], paste0(name, ".csv")), ...)
labelled <- function(name) as.matrix(read(name, row.names = 1, check.names = FALSE))
data <- read("data", stringsAsFactors = TRUE)
limit <- as.numeric(arguments[3])

point <- function(fit) list(seconds = system.time(fit)[["elapsed"]])

bayes <- function(formula, ..., prior = NULL, init = NULL) {
  code <- stancode(formula, data, ..., prior = prior, backend = "cmdstanr")
  numbers <- unclass(standata(formula, data, ..., prior = prior))
  file <- cmdstanr::write_stan_file(code, dir = "build/stan")
  kept <- paste0(file, ".seconds")
  compiling <- sum(system.time(model <- cmdstanr::cmdstan_model(file))[-3])  # CPU seconds
  if (!file.exists(kept)) writeLines(format(compiling), kept)
  found <- list(compiling = as.numeric(readLines(kept)))
  if (limit == 0) return(found)
  setTimeLimit(elapsed = limit)
  started <- proc.time()[["elapsed"]]
  fit <- try(model$sample(numbers, seed = 1, parallel_chains = min(4, parallel::detectCores()),
                          init = init, refresh = 0, show_messages = FALSE, diagnostics = NULL))
  setTimeLimit()
  if (proc.time()[["elapsed"]] - started >= limit) return(c(found, seconds = limit, stopped = TRUE))
  names <- fit$metadata()$stan_variables
  top <- grep("^(b|bsp|bcs|sd|sigma|sdgp|lscale|ar|cor|rescor|theta|rhocar|sdcar|bs|ndt)(_|[0-9]|$)",
              names, value = TRUE)
  sizes <- posterior::summarise_draws(fit$draws(top), "ess_bulk")$ess_bulk
  c(found, seconds = fit$time()$total, ess = min(sizes, na.rm = TRUE))
}

if (startsWith(arguments[2], "bayes")) suppressMessages(library(brms))
cat("\n", jsonlite::toJSON(eval(str2lang(arguments[2])), auto_unbox = TRUE), "\n")
