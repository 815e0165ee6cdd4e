# marginaleffects' side of benchmarks/answers.py, which writes the folder that this reads.
suppressMessages({
  library(marginaleffects)
  library(lme4)
})
options(marginaleffects_safe = FALSE)
folder <- commandArgs(trailingOnly = TRUE)[1]
cpu <- function() sum(proc.time()[c("user.self", "sys.self")])
results <- list()
for (job in jsonlite::read_json(file.path(folder, "jobs.json"))) {
  d <- read.csv(file.path(folder, paste0(job$table, ".csv")), stringsAsFactors = TRUE)
  m <- eval(str2lang(job$model))
  for (name in names(job$calls)) {
    call <- str2lang(job$calls[[name]])
    seconds <- Inf
    for (again in seq_len(job$repeats)) {
      start <- cpu()
      found <- suppressWarnings(eval(call))
      seconds <- min(seconds, cpu() - start)
    }
    results[[paste(job$table, name)]] <- list(
      seconds = seconds, estimate = I(found$estimate), se = I(as.numeric(found$std.error))
    )
  }
}
jsonlite::write_json(results, file.path(folder, "results.json"), auto_unbox = TRUE, digits = NA)
