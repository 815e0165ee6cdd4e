# The peers in R. The protocol is described in benchmarks/race.py.
folder <- commandArgs(trailingOnly = TRUE)[1]
job <- jsonlite::read_json(file.path(folder, "job.json"))
input <- file("stdin", "r")
read <- function(name) read.csv(file.path(dirname(folder), paste0(name, ".csv")))
pause <- function(marker) {
  file.create(file.path(folder, marker))
  readLines(input, 1)
}

formula <- sub("(\\w+) \\| trials\\((\\w+)\\)", "cbind(\\1, \\2 - \\1)", job$formula)
if (job$family == "lognormal") formula <- sub("^(\\w+)", "log(\\1)", formula)
grouped <- grepl("|", formula, fixed = TRUE)
formula <- as.formula(formula)
family <- if (job$family %in% c("bernoulli", "binomial")) binomial() else gaussian()

tasks <- list(
  rstanarm = function(data, warming) {
    # Forking costs more than it saves on the smallest models.
    cores <- if (grouped || nrow(data) > 1000) min(4, parallel::detectCores()) else 1
    fit <- if (grouped) stan_glmer else stan_glm
    fit(formula, data = data, family = family, refresh = 0, seed = 1,
        cores = if (warming) 1 else cores,
        chains = if (warming) 1 else 4, iter = if (warming) 20 else 2000)
  },
  lmer = function(data, warming) lme4::lmer(formula, data),
  glmmTMB = function(data, warming) {
    if (job$family == "negative_binomial") family <- glmmTMB::nbinom2()
    glmmTMB::glmmTMB(formula, data, family)
  },
  clmm = function(data, warming) {
    if (warming) data <- subset(data, g < 30)
    ordinal::clmm(formula, transform(data, y = ordered(y), g = factor(g)))
  },
  BMS = function(data, warming) {
    if (warming) data <- data[1:8]
    search <- if (is.null(job$options$g)) list(mcmc = "enumerate", g = "UIP")
              else list(mcmc = "bd", burn = 0, iter = if (warming) 100 else 1e6, g = job$options$g)
    coef(do.call(BMS::bms, c(list(data, mprior = "uniform", user.int = FALSE), search)))
  },
  glm = function(data, warming) {
    terms <- names(data)[-1][if (warming) 1:3 else TRUE]
    subsets <- as.matrix(expand.grid(rep(list(c(FALSE, TRUE)), length(terms))))
    bic <- apply(subsets, 1, function(kept) {
      BIC(glm(reformulate(c("1", terms[kept]), "y"), family, data))
    })
    colSums(subsets * proportions(exp((min(bic) - bic) / 2)))
  }
)

if (job$contestant == "rstanarm") library(rstanarm)
task <- tasks[[job$contestant]]
result <- task(read("warm"), TRUE)
data <- read("timed")
pause("ready")
seconds <- system.time(result <- task(data, FALSE), gcFirst = FALSE)[["elapsed"]]
cat(job$task, "\t", seconds, "\n", sep = "", file = file.path(folder, "steps"))
pause("done")
if (job$task == "fit") {
  writeBin(as.vector(as.array(result)), file.path(folder, "draws"))
  writeLines('{"draws": 1000}', file.path(folder, "notes.json"))
}
